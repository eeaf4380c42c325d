from .app import Server as Server
from .capacity import ServerLimits as ServerLimits
from .dispatcher import answer_later as answer_later
from .serving import serve as serve
