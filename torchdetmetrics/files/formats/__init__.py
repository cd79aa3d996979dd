"""The built-in file formats, each in one module and one line of ``registries.FORMATS``."""
