from .app import Server as Server
from .app import answer_later as answer_later
from .capacity import ServerLimits as ServerLimits
from .serving import serve as serve
