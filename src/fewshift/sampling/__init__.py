"""Training on a bounded, weighted sample of a table that is too large for memory.

The table is read twice, in a stream. A census counts its classes and finds the rows that validation
must see. Then each row is kept with a chance that the census has settled, and is weighted by its
inverse. Both passes treat each part alone, so any number of workers gives the same sample.
"""

from fewshift.sampling._rows import LateLabels
from fewshift.sampling._sample import Sample, sample_files

__all__ = ["LateLabels", "Sample", "sample_files"]
