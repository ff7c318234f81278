from .checkpoint import read_checkpoint as read_checkpoint
from .scores import summarize as summarize
from .simulation import replicate as replicate
from .simulation import simulate as simulate
