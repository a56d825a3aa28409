from fewshift.methods.som import PrototypeEncoder  # noqa: F401  # TEMP
