"""Jobs with the finer settings of engines, and with sequences or layers split over devices."""

SETS = {}
