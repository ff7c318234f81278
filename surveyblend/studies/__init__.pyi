from .checkpoint import read_checkpoint as read_checkpoint
from .curves import plot_curves as plot_curves
from .scores import summarize as summarize
from .simulation import replicate as replicate
from .simulation import simulate as simulate
from .subsampling import subsample as subsample
