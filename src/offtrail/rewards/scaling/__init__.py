"""From a raw bonus to what is paid: normalisation and the weight."""
