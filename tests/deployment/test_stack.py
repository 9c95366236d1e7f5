"""The deployment files, without a container engine: their commands run as plain processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from tests.deployment.asking import ROOT, fetch, program, run, scrape
from tests.support.ports import HOST
from tests.support.process import Process, clean_environment
from tests.support.waiting import wait_for

DOCKERFILE = (ROOT / "beat/Dockerfile").read_text()
PASSWORD = "for-this-test"
SEARCH_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def instructions(name):
    return re.findall(rf"^{name} (?!--from)(.*)$", DOCKERFILE, re.MULTILINE)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    # `config` only reads the file. The empty env file keeps a developer's own .env out.
    empty = tmp_path_factory.mktemp("compose") / "env"
    empty.touch()
    command = [program("docker-compose"), "--env-file", empty, "-f", ROOT / "docker-compose.yml"]
    text = run(*command, "config", env={"PATH": os.environ["PATH"], "FLOWER_PASSWORD": PASSWORD})
    return yaml.safe_load(text)["services"]


@pytest.fixture
def workdir(tmp_path):
    """What the image has in its working directory."""
    for name in instructions("COPY")[-1].split()[:-1]:
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def test_the_compose_services_run_jobs(services, workdir, make_cluster, free_port, cleanup):
    cluster = make_cluster(database="postgresql")
    ports = {name: {inside: free_port() for inside in ("8080", "9808", "5555")} for name in services}

    def localized(name, text):
        swaps = {
            r"redis://redis:6379/0": cluster.broker_url,
            r"postgresql\+psycopg://postgres:\w+@postgres:5432/postgres": cluster.database_url,
            r"0\.0\.0\.0": HOST,
            **{rf"\b{inside}\b": str(outside) for inside, outside in ports[name].items()},
        }
        for pattern, local in swaps.items():
            text = re.sub(pattern, local, text)
        assert all(host.startswith(f"{HOST}:") for host in re.findall(r"://(?:[^/]*@)?([^/]+)", text))
        return text

    def start(name):
        service = services[name]
        given = {key: localized(name, value) for key, value in service["environment"].items()}
        command = [localized(name, word) for word in service["command"]]
        environment = clean_environment({"PATH": SEARCH_PATH, **given})
        process = Process(command, workdir / f"{name}.log", cwd=workdir, env=environment)
        cluster.processes.append(process)
        return cleanup.enter_context(process)

    processes = {name: start(name) for name, service in services.items() if "build" in service}
    assert cluster.wait_for_runs("hello", "succeeded", timeout=90)[0].result.startswith("Hello")

    beats = ("beat-1", "beat-2")
    for name in beats:
        wait_for(lambda name=name: fetch(ports[name]["8080"], "/ready")[0] == 200, f"{name} to be ready")
        check = [localized(name, word) for word in services[name]["healthcheck"]["test"][1:]]
        run(*check, env={"PATH": SEARCH_PATH})
        for probe in probes_of(kubernetes_container()):
            assert fetch(ports[name][probe["port"]], probe["path"])[0] == 200

    def seen(key):
        return sorted(scrape(ports[name]["9808"])[key] for name in beats)

    wait_for(lambda: seen("tempus_leader") == [0, 1] and seen("tempus_replicas") == [2, 2], "one leader")
    wait_for(lambda: all(seen(("tempus_runs_total", "hello", "succeeded"))), "the run to be counted")
    assert seen("tempus_workers") == [1, 1]

    flower = ports["flower"]["5555"]
    assert wait_for(lambda: fetch(flower, "/")[0], "Flower") == 401
    login = {"Authorization": "Basic " + b64encode(f"admin:{PASSWORD}".encode()).decode()}
    assert fetch(flower, "/", headers=login)[0] == 200
    assert processes["beat-1"].stop() == 0


def kubernetes_deployment():
    return next(yaml.safe_load_all((ROOT / "beat/kubernetes.yml").read_text()))["spec"]


def kubernetes_container():
    return kubernetes_deployment()["template"]["spec"]["containers"][0]


def probes_of(container):
    numbers = {port["name"]: str(port["containerPort"]) for port in container["ports"]}
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    return [{**probe, "port": numbers[probe["port"]]} for probe in probes]


def test_the_image_kubernetes_and_systemd_agree_with_compose(services):
    beat, deployment, container = services["beat-1"], kubernetes_deployment(), kubernetes_container()
    unit = (ROOT / "beat/tempus-beat.service").read_text()
    executable, *arguments = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.M)[1])
    assert beat["command"] == [Path(executable).name, *arguments]
    assert beat["command"] == container["command"] == json.loads(instructions("CMD")[0])

    in_pod = {item["name"]: item["value"] for item in container["env"]}
    assert in_pod.pop("TEMPUS_PROBE_HOST") == "0.0.0.0"  # the kubelet asks from outside
    assert in_pod.items() <= beat["environment"].items()
    assert set(re.findall(r"^Environment=(\w+)=(.*)", unit, re.M)) <= beat["environment"].items()
    assert [probe["path"] for probe in probes_of(container)] == ["/live", "/live", "/ready"]
    pod = deployment["template"]
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == in_pod["TEMPUS_METRICS_PORT"]
    assert deployment["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert deployment["replicas"] == 2
    assert int(instructions("USER")[-1].split(":")[0]) == pod["spec"]["securityContext"]["runAsUser"] != 0


def test_ports_are_published_on_loopback_only(services):
    published = [port for service in services.values() for port in service.get("ports", [])]
    hosts = {port.split(":")[0] if isinstance(port, str) else port.get("host_ip") for port in published}
    assert hosts == {HOST}


def test_the_build_context_has_what_the_image_installs():
    copied = {name for line in instructions("COPY") for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)
    extras = re.search(r'"\.\[(.*)\]"', DOCKERFILE)[1].split(",")
    project = (ROOT / "pyproject.toml").read_text()
    assert [extra for extra in extras if f"\n{extra} = [" not in project] == []


def test_the_service_names_what_its_environment_lacks(workdir):
    def said(**environment):
        code = "from service import app; print(app.main, app.conf.task_default_queue)"
        options = {"cwd": workdir, "env": clean_environment(environment), "text": True}
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, **options)
        return (done.stdout + done.stderr).strip()

    assert said(CELERY_BROKER_URL="memory://") == "Set TEMPUS_DATABASE_URL in the environment."
    whole = {"CELERY_BROKER_URL": "memory://", "TEMPUS_DATABASE_URL": "sqlite://", "CELERY_APP_NAME": "shop"}
    assert said(**whole, CELERY_SETTINGS='{"task_default_queue": "jobs"}') == "shop jobs"
    assert said(**whole, CELERY_SETTINGS="[1]").startswith("CELERY_SETTINGS must be a JSON object")
