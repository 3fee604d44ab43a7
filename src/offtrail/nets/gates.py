from offtrail.nets.cores import GRUCell as GRUCell
