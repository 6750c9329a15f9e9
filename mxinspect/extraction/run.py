"""`extract`: a whole run, from inputs to an output file."""

from pathlib import Path
from typing import Any

from mxinspect.data.sources import Inputs, open_source
from mxinspect.errors import OutputError
from mxinspect.extraction.binding import Layers
from mxinspect.extraction.extractor import Extractor
from mxinspect.extraction.progress import with_progress
from mxinspect.extraction.store import write_features
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.types import PathLike


def extract(
    model: Model,
    inputs: Inputs,
    layers: Layers = None,
    output: PathLike = "features.h5",
    *,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> None:
    """Write one row per input for each layer. `options` are those of `Extractor`."""
    path = Path(output)
    if path.exists() and not overwrite:
        raise OutputError(f"{path} exists. Pass --overwrite to replace it.")
    with Extractor(model, layers, **options) as extractor:
        source = open_source(inputs)
        pipeline = extractor._pipeline_for(next(source.samples([0])))
        job = pipeline.job
        batches = pipeline.run(source.items(range(len(source))))
        if progress:
            batches = with_progress(batches, 0, len(source))
        attrs = {"engine": job.engine, "precision": job.options.precision}
        write_features(path, source, job.row_shapes, attrs, batches)
    log.info("Wrote %d rows to %s.", len(source), path)
