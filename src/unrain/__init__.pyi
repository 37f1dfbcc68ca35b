from .batch.derainer import Derainer as Derainer
from .batch.describe import describe as describe
from .batch.jobs import run_jobs as run_jobs
from .batch.outputs import plan as plan
from .engine.analysis import RainAnalysis as RainAnalysis
from .engine.estimate import RainEstimate as RainEstimate
from .engine.estimate import apply_estimate as apply_estimate
from .errors import AlignmentError as AlignmentError
from .errors import CorruptError as CorruptError
from .errors import InvalidValueError as InvalidValueError
from .errors import ModelError as ModelError
from .errors import OutputError as OutputError
from .errors import RecipeError as RecipeError
from .errors import UnrainError as UnrainError
from .errors import UnreadableError as UnreadableError
from .errors import UnsupportedError as UnsupportedError
from .io.develop import develop as develop
from .io.dump import Dump as Dump
from .io.read import read as read
from .io.write import write as write
from .photo.picture import Picture as Picture
from .photo.raw import Box as Box
from .photo.raw import Raw as Raw
from .score.compare import compare as compare
from .score.demo import run_demo as run_demo
from .score.evaluate import evaluate as evaluate

__version__: str
