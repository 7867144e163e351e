"""The Helm chart, some settings for it, and what it renders."""

import yaml
from harness import ROOT, run

CHART = ROOT / "deploy/helm/rowcall"

PLAIN = "repository.volume.persistentVolumeClaim.claimName=models,repository.subPath=repo"
SECURE = "tls.secretName=tls,tls.requireClientCert=true,token.secretName=token,gateways.replicas=1"
DISK = "storage.tables.items=disk,storage.cacheSize=1MiB"
LOCAL_SSD = "storage.default=disk,storage.className=local-ssd,storage.size=100Gi"
S3 = "repository.s3.path=bucket/repo,repository.s3.secretName=s3"


def render(*settings, flags=()):
    flags = ["--namespace=ml", "--set", ",".join(settings), *flags]
    done = run("helm", "template", "models", CHART, *flags)
    return [item for item in yaml.safe_load_all(done.stdout) if item]


def of_kind(objects, *kinds):
    return [item for item in objects if item["kind"] in kinds]
