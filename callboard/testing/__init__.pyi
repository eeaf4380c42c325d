from .scripted import FunctionModel as FunctionModel
