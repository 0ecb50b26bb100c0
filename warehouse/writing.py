"""All that a writer needs of a warehouse. Ingests reach the store through these names alone."""

# ruff: noqa: F401
# mypy: implicit-reexport

from eigenhouse.warehouse.querying.job_warnings import warnings_about
from eigenhouse.warehouse.querying.new_incidents import new_incidents, short_runs
from eigenhouse.warehouse.storage.labels import Labels, check_place, editing_labels, labels_of
from eigenhouse.warehouse.storage.manifest import Manifest
from eigenhouse.warehouse.storage.provenance import Provenance
from eigenhouse.warehouse.storage.publishing import check_key, check_table_name, publish
from eigenhouse.warehouse.storage.replacing import Consent, Guard, objection
from eigenhouse.warehouse.storage.runs import doubt_about, parting, stored_run
from eigenhouse.warehouse.storage.store import Location, Store
from eigenhouse.warehouse.storage.trajectory import Point, Sketches
