"""Opening of a lake for a command that only reads it. Unlike `Job`, this imports no stage that writes or delivers."""

from cacheledger.lake.lake import Lake
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.settings.model import Settings
from cacheledger.settings.pseudonyms import pseudonymize_settings
from cacheledger.stages.planning import LakeSnapshot, load_rate_catalog


def open_snapshot(settings: Settings) -> LakeSnapshot:
    """Return a snapshot of the lake of `settings`, or raise `InputError` if that does not exist."""
    lake = Lake.open_existing(settings)
    return take_snapshot(lake, settings, load_rate_catalog(lake, settings))


def take_snapshot(lake: Lake, settings: Settings, rate_catalog: RateCatalog) -> LakeSnapshot:
    """Return a snapshot of `lake` with `rate_catalog`, and with its erased values replaced in `settings`."""
    return LakeSnapshot(lake, pseudonymize_settings(settings, lake.pseudonymizer), rate_catalog)
