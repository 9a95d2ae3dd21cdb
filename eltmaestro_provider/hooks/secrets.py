"""The secrets that this process has seen. Airflow's masker gets each too, in every form."""

from __future__ import annotations

from airflow.sdk.log import mask_secret

from eltmaestro_provider.variables.secrets import Secrets

SECRETS = Secrets(also_mask=mask_secret)
