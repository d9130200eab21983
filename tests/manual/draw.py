"""Write the files that are drawn from the code: `make reference`."""

from . import reference, stubs

for path, text in (reference.files() | stubs.files()).items():
    path.write_text(text, encoding="utf-8")
if missing := reference.undocumented():
    raise SystemExit("These need a docstring:\n  " + "\n  ".join(missing))
