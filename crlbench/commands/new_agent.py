"""`new-agent`: write a short method, or a whole agent, into the user's folder."""

import keyword
import re
import sys
from importlib import metadata, resources
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import write_text


def new_agent(name: str, whole: bool = False) -> tuple[Path, str]:
    """The file written, and the class in it. MyAgent, my-agent and my_agent.py are all one name."""
    folder, stem = Path(name).parent, Path(name).name.removesuffix(".py")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_ -]{0,59}", stem):
        raise UsageError(
            f"{name[:70]!r} cannot name a class. Use up to 60 letters, digits, - or _, "
            "starting with a letter."
        )
    words = re.split(r"[-_ ]+|(?<=[a-z0-9])(?=[A-Z])", stem.strip("-_ "))
    class_name = "".join(word[0].upper() + word[1:] for word in words)
    module = "_".join(words).lower()
    if keyword.iskeyword(class_name):
        raise UsageError(f"{class_name} is a word of Python's, and cannot name a class.")
    if module in sys.stdlib_module_names or module in metadata.packages_distributions():
        module += "_agent"  # or her scripts would import this file in place of the library
    path = folder / f"{module}.py"
    if path.exists():
        raise UsageError(f"{path} already exists. Choose another name.")
    kind = "whole_agent" if whole else "method"
    template = (resources.files(__package__) / f"{kind}.py.template").read_text("utf-8")
    text = template.replace("MyAgent", class_name).replace("my_agent.py", path.name)
    write_text(path, text)
    return path, class_name
