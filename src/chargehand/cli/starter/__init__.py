"""The files that `chargehand init` writes."""
