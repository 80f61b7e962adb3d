"""The catalogue: one module for each family of ops. Importing a module registers its ops."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
