"""All that a writer needs of a warehouse. Ingests reach the store through these names alone."""

from eigenhouse.warehouse.caused import warnings_about
from eigenhouse.warehouse.labels import Labels, check_place, editing_labels, labels_of
from eigenhouse.warehouse.manifest import Manifest
from eigenhouse.warehouse.overlap import held_by, held_in, overlap
from eigenhouse.warehouse.publishing import check_key, check_table_name, publish
from eigenhouse.warehouse.store import Location, Store

__all__ = [
    "Labels",
    "Location",
    "Manifest",
    "Store",
    "check_key",
    "check_place",
    "check_table_name",
    "editing_labels",
    "held_by",
    "held_in",
    "labels_of",
    "overlap",
    "publish",
    "warnings_about",
]
