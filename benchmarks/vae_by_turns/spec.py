"""`vae`, which takes its steps by turns under the harness and as a bare generator."""

from dataclasses import replace

from trainrate_services.workloads.vae import spec as vae

SPEC = replace(vae.SPEC, quality=None)
