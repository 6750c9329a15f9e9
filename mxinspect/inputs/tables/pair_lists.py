"""Lists of pairs of images, with whether each pair shows one person: by path, or as LFW has it."""

import math
import re
from array import array
from collections import Counter
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.file_names import has_image_suffix
from mxinspect.inputs.names import Names
from mxinspect.inputs.reading import find_file
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.inputs.sources.pairs import PairedImages
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.addresses import find_local_copies, is_address
from mxinspect.inputs.tables.cells import SPACES, WHOLE_LINE, Cells, is_number
from mxinspect.inputs.tables.path_rules import fix_slashes
from mxinspect.inputs.tables.text_table import CellRules, Table, Text, read_table
from mxinspect.inputs.types import BadSample
from mxinspect.notices import log
from mxinspect.spelling import option
from mxinspect.text import format_count

_FORMS = (
    "Write each line as `a.jpg b.jpg 1`, with 1 for one person and 0 for two, or use the format "
    "of LFW's pairs.txt"
)
_SAME = "true t yes y same match matched genuine positive pos wahr vrai verdadero"
_DIFFERENT = (
    "false f no n different diff mismatch mismatched nonmatch impostor imposter negative neg "
    "falsch faux falso"
)
_WORDS = dict.fromkeys(_SAME.split(), 1) | dict.fromkeys(_DIFFERENT.split(), 0)

_is_label_title = re.compile(
    r"(is[ _-]?)?(same|match|genuine)([ _-]?(person|identity|id|class|pair))?"
    r"|labels?|target|class|y|gt|(ground[ _-]?)?truth"
).fullmatch
_is_reversed_title = re.compile(r"diff|dissim|impost|mismatch|neg|\b(un|not?|non)\W?(same|match)")
_is_photo_number = re.compile(r"\d{1,4}(\.0+)?").fullmatch
_find_words = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)'|“([^”]+)”|(\S+))(?!\S)""").finditer


class PairRules(CellRules):
    """The rules for a list of pairs: a row is data if it names two images."""

    def __init__(self, text: Text, delimiter: str, base: Path) -> None:
        super().__init__(text, delimiter)
        self.base = base.absolute()
        # SPACES takes two paths for one that has a space, so whole lines are split here instead.
        pairs = [] if delimiter == SPACES else list(filter(self.is_data, self._head))
        self.sample = [self.split(cells) for cells in pairs]
        self.score = len(pairs)
        self.is_lfw = 2 * sum(map(_is_lfw_pair, self.sample)) > len(pairs)
        self.width = len(pairs[0]) if pairs and not self.is_lfw else 1

    def is_data(self, cells: Cells) -> bool:
        fields = self.split(cells)
        is_pair = _is_lfw_pair(fields) or sum(map(self.is_image, fields)) >= 2
        return is_pair and not self.is_comment(cells)

    def is_header(self, cells: Cells) -> bool:
        fields = self.split(cells)
        if self.is_lfw and all(map(str.isdecimal, fields)):  # the number of pairs
            return len(fields) <= 2
        has_titles = any(map(headers.is_path_title, filter(None, fields)))
        has_titles |= any(_is_label_title(field.lower()) for field in fields)
        has_titles &= not any(map(self.is_image, fields)) and not is_number(fields[-1])
        return len(fields) >= 3 and (has_titles or headers.is_column_numbering(fields))

    def resembles_data(self, cells: Cells, data: list[Cells], is_below_header: bool) -> bool:
        """Return whether a row above the data is a pair with a mistake, which must be reported."""
        fields = self.split(cells)
        if any(map(has_image_suffix, fields)):
            return True
        if self.is_lfw:
            is_short = 2 <= len(fields) <= 5 and not is_number(fields[0])
            return is_short and "_" in fields[0] and any(map(_is_photo_number, fields))
        has_label = any(_parse_label(field) is not None for field in fields)
        return has_label and len(fields) == len(self.sample[0]) and not self.is_header(cells)

    def is_image(self, field: str) -> bool:
        return has_image_suffix(field) or self._exists(field)

    def to_path(self, field: str) -> str:
        """Return one spelling of a path, so that `./a.jpg` and `a.jpg` are one image."""
        return field if is_address(field) else PurePath(fix_slashes(field, self.base)).as_posix()

    def split(self, cells: Cells) -> Cells:
        """Return a row's fields. A whole line is split at spaces, except those within a path."""
        if self.delimiter != WHOLE_LINE:
            return cells
        line, fields = cells[0], list[str]()
        unquoted: list[re.Match[str]] = []  # the words since the last path
        for word in _find_words(line):
            if not word[4]:
                fields += [*(x[4] for x in unquoted), word[word.lastindex or 0]]
                unquoted = []
                continue
            unquoted.append(word)
            if has_image_suffix(word[4]):
                paths = [line[x.start(4) : word.end()] for x in unquoted]
                start = self._choose_path(paths, [x[4] for x in unquoted])
                fields += [*(x[4] for x in unquoted[:start]), paths[start]]
                unquoted = []
        return fields + [x[4] for x in unquoted]

    def _choose_path(self, paths: list[str], words: list[str]) -> int:
        """Return the word at which a path starts: the first that gives a file, or is no number."""
        found = (start for start, path in enumerate(paths) if len(paths) > 1 and self._exists(path))
        guessed = (start for start, word in enumerate(words) if not is_number(word))
        return next(found, next(guessed))

    def _exists(self, field: str) -> bool:
        return _is_existing_file(self.base / self.to_path(field))


def read_pair_list(text: Text, base: Path) -> PairedImages:
    """Read a list of pairs whose paths start at `base`. Every file that it names must exist."""
    try:
        if not (table := read_table(text, partial(PairRules, base=base))):
            raise InputError(f"it holds no pairs. {_FORMS}")
        positions, pairs, same = dict[str, int](), array("q"), array("b")
        read = _read_lfw_pair if table.rules.is_lfw else _PathColumns(table).read_pair
        for number, cells in table.rows:
            try:
                paths, label = read(table.rules, table.rules.split(cells))
            except InputError as error:
                raise InputError(f"{text.unit} {number} {error}") from None
            pairs.extend(positions.setdefault(path, len(positions)) for path in paths)
            same.append(label)
        _check_labels(set(same))
        names = Names(positions)
        files = find_local_copies(names, base.absolute())
    except InputError as error:
        raise InputError(f"Cannot read {text.name}: {error}.") from None
    missing = [repr(path) for path in files.iterate_exact() if not _is_existing_file(base / path)]
    if missing:
        raise InputError(
            f"{len(missing):,} of the {len(positions):,} images in {text.name} "
            f"{'is' if len(missing) == 1 else 'are'} not in {base.absolute()}: "
            f"{abridge(missing, 3)}. If the paths are relative to another folder, name it with "
            f"{option('--root')}."
        )
    _warn_of_other_count(table, len(same))
    images = ImageFiles(base, files)
    images.ids = names
    return PairedImages(images, np.reshape(pairs, (-1, 2)), np.asarray(same) == 1)


class _PathColumns:
    """The columns of the two paths and of the label, which can come in any order."""

    def __init__(self, table: Table[PairRules]) -> None:
        rules = table.rules
        layouts = Counter(
            (len(fields), tuple(c for c, field in enumerate(fields) if rules.is_image(field)))
            for fields in rules.sample
        )
        (self._width, self._paths), _ = layouts.most_common(1)[0]
        if len(self._paths) != 2:
            raise InputError(
                f"its lines name {format_count(len(self._paths), 'image')}, not two. {_FORMS}"
            )
        titles = rules.split(table.header) if table.header else []
        if rules.delimiter == WHOLE_LINE and titles[:1] == ["#"]:  # as numpy.savetxt writes it
            del titles[0]
        # Between spaces, more titles than columns means that some titles have several words.
        is_misaligned = rules.delimiter == WHOLE_LINE and len(titles) != self._width
        if is_misaligned or len(titles) < self._width or headers.is_column_numbering(titles):
            titles = []
        self._label = self._choose_label(rules, [title.lower() for title in titles])
        self._most_fields = max(self._width, len(titles))

    def read_pair(self, rules: PairRules, fields: Cells) -> tuple[Cells, int]:
        is_whole = max(self._label, *self._paths) < len(fields) <= self._most_fields
        if not (is_whole and all(fields[column] for column in self._paths)):
            raise InputError(f"is not two images and a label like the other lines: {fields}")
        if (label := _parse_label(fields[self._label])) is None:
            raise InputError(
                f"has the label {fields[self._label]!r}. Write 1 for one person and 0 for two"
            )
        return [rules.to_path(fields[column]) for column in self._paths], label

    def _choose_label(self, rules: PairRules, titles: Cells) -> int:
        """Return the column of labels, by its title or else by its values. Raise if in doubt."""
        others = [column for column in range(self._width) if column not in self._paths]
        if titles:
            others = [column for column in others if not headers.is_id_title(titles[column])]
        if not others:
            raise InputError(f"its pairs have no label. {_FORMS}")
        titled = [c for c in others if titles and _is_label_title(titles[c])]
        candidates = titled or others
        if len(candidates) > 1:
            candidates = [column for column in candidates if _holds_labels(rules.sample, column)]
        if len(candidates) != 1 or (titles and len(others) > 1 and not titled):
            raise InputError(
                "it is not clear which column says whether a pair shows one person. "
                "Give it the title `same`, and no other column a title like that"
            )
        (column,) = candidates
        if titles and _is_reversed_title.search(titles[column].replace("_", " ")):
            raise InputError(
                f"the title {titles[column]!r} suggests that 1 means two people. "
                "Write 1 for one person and 0 for two, under the title `same`"
            )
        return column


def _holds_labels(rows: list[Cells], column: int) -> bool:
    """Return whether most of a column's values could be labels, which allows for a typo."""
    values = [_parse_label(fields[column]) for fields in rows if column < len(fields)]
    return 2 * values.count(None) < len(values)


def _parse_label(field: str) -> int | None:
    """Return 1 for one person, 0 or -1 for two, and None for anything else."""
    number = field.replace(",", ".").replace("−", "-")
    if is_number(number):
        return int(float(number)) if float(number) in (1, 0, -1) else None
    return _WORDS.get(field.lower().replace("-", ""))


def _check_labels(labels: set[int]) -> None:
    if {0, -1} <= labels:
        raise InputError("it has both 0 and -1 as labels. Write 1 for one person and 0 for two")
    if len(labels) < 2:
        people = "one person" if 1 in labels else "two people"
        raise InputError(f"all its pairs show {people}, and a threshold needs both kinds")


def _is_lfw_pair(fields: Cells) -> bool:
    """Return whether a row is a name and two numbers, or twice a name and a number."""
    kinds = ["number" if _is_photo_number(x) else "name" if _is_name(x) else "" for x in fields]
    return kinds in (["name", "number", "number"], ["name", "number", "name", "number"])


def _is_name(field: str) -> bool:
    return bool(field) and not is_number(field) and not has_image_suffix(field)


def _read_lfw_pair(rules: PairRules, fields: Cells) -> tuple[Cells, int]:
    if not _is_lfw_pair(fields):
        raise InputError(
            f"is neither `Name 1 2` nor `Name 1 Other 2` like the other lines: {fields}"
        )
    first, second, paths = fields[0], fields[2 if len(fields) == 4 else 0], []
    for name, number in ((first, fields[1]), (second, fields[-1])):
        stem = f"{name}/{name}_{int(float(number)):04}"
        jpeg, png = f"{stem}.jpg", f"{stem}.png"  # aligned copies are often PNG
        is_png = not _is_existing_file(rules.base / jpeg) and _is_existing_file(rules.base / png)
        paths.append(png if is_png else jpeg)
    return paths, int(first == second)


def _warn_of_other_count(table: Table[PairRules], pairs: int) -> None:
    """Warn if the number of pairs differs from the one that LFW's first line announces."""
    numbers = table.rules.split(table.header) if table.header and table.rules.is_lfw else []
    if numbers and all(map(str.isdecimal, numbers)):
        promised = 2 * math.prod(map(int, numbers))
        if promised != pairs:
            name, found = table.rules.name, format_count(pairs, "pair")
            log.warning("%s has %s, but its first line announces %d.", name, found, promised)


def _is_existing_file(path: Path) -> bool:
    """Return whether a run would find this file, in either Unicode form of its name."""
    try:
        return bool(find_file(str(path)))
    except (BadSample, OSError):
        return False
