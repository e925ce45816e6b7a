"""An experiment's data, which need not lie beside its TOML file."""

from pathlib import Path
from typing import Any, Self

from cpmkit.config.sections import REQUIRED, Section


class DataSection(Section):
    """Takes relative paths from `folder`, and lists in `inputs` every file that it has named."""

    folder: Path
    inputs: list[Path]

    @classmethod
    def of(cls, values: dict[str, Any], file: Path, data: Path | None) -> Self:
        """Return the top table of `file`, whose data are in `data` or else beside it."""
        root = cls(values, file)
        root.folder, root.inputs = data or file.parent, [file]
        return root

    def path(self, key: str, default: Any = REQUIRED) -> Any:
        """Return the path of a file that exists."""
        found = super().path(key, default)
        if key not in self:
            return found
        given = self.values[key]
        self.inputs.append(found if given.startswith("~/") else self.folder / given)
        if not self.inputs[-1].exists():
            raise self.error(key, f"There is no file {self.inputs[-1]}. If the data is elsewhere, pass --data FOLDER.")
        return self.inputs[-1]
