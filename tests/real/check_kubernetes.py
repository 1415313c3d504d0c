"""docs/reference/kubernetes.md on a real API server. With no kubelet, pods are admitted but never run."""

import contextlib
import json
import os
import secrets
import shlex
import subprocess

import pytest
from deploy.test_helm import render
from real.manual import PROJECT, blocks
from waiting import eventually

from slurm_hetero.demo.ports import free_ports

NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n001"}}
LEVEL = "kubectl label --overwrite namespace default pod-security.kubernetes.io/enforce="


class Kubernetes:
    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}

    def shell(self, script, **options):
        options |= {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(["bash", "-ec", script], **options)

    def run(self, script, **options):
        done = self.shell(script, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow(self, heading, leave_out=("podman",), block=0):
        """The registry's name must be in lower case, and Slurm's files are made up."""
        lines = blocks("reference/kubernetes.md", heading)[block].replace("REGISTRY", "registry.example").splitlines()
        script = "\n".join(line for line in lines if not line.startswith(leave_out))
        return self.run(script.replace("/etc/munge/", "").replace("/etc/slurm/", ""))

    def all(self, kind):
        return json.loads(self.run(f"kubectl get {kind} --all-namespaces --output json"))["items"]

    def pods(self):
        return sorted((each["namespace"], each["labels"]["app.kubernetes.io/component"]) for each in self._live())

    def _live(self):
        return (pod["metadata"] for pod in self.all("pods") if "deletionTimestamp" not in pod["metadata"])

    def wait_for_pods(self, agents_in):
        wanted = sorted([(agents_in, "agent"), ("default", "redis"), ("default", "service"), ("default", "service")])
        eventually(lambda: self.pods() == wanted, 90)


@pytest.fixture
def cluster(tmp_path):
    cluster, token = Kubernetes(tmp_path), secrets.token_hex()
    etcd, peer, api = free_ports(3)
    (tmp_path / "helm").symlink_to(PROJECT / "helm")
    for key in ("munge.key", "slurm.key"):
        (tmp_path / key).write_bytes(secrets.token_bytes(128))
    (tmp_path / "slurm.conf").write_text("ClusterName=test\n")
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster.run(f"""openssl genrsa -out accounts.key 2048
        kubectl config set-cluster own --server https://127.0.0.1:{api} --certificate-authority {tmp_path}/apiserver.crt
        kubectl config set-credentials admin --token {token}
        kubectl config set-context own --cluster own --user admin
        kubectl config use-context own""")
    with contextlib.ExitStack() as stack:

        def start(command):
            log = stack.enter_context((tmp_path / f"{command.split()[0]}.log").open("w"))
            process = subprocess.Popen(shlex.split(command), cwd=tmp_path, stdout=log, stderr=log)
            stack.callback(stack.enter_context(process).kill)

        start(f"""etcd --listen-client-urls http://127.0.0.1:{etcd} --advertise-client-urls http://127.0.0.1:{etcd}
            --listen-peer-urls http://127.0.0.1:{peer}""")
        start(f"""kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --secure-port {api}
            --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir . --token-auth-file tokens
            --authorization-mode RBAC --allow-privileged --service-cluster-ip-range 10.96.0.0/24
            --service-account-issuer test --service-account-key-file accounts.key
            --service-account-signing-key-file accounts.key""")
        eventually(lambda: cluster.shell("kubectl get --raw /readyz").returncode == 0, 180)
        start("""kube-controller-manager --kubeconfig config --secure-port 0 --leader-elect=false
            --controllers *,-node-lifecycle-controller""")
        eventually(lambda: cluster.shell("kubectl get serviceaccount default").returncode == 0, 120)
        cluster.run(
            "kubectl create -f - && kubectl taint node n001 node.kubernetes.io/not-ready-", input=json.dumps(NODE)
        )
        yield cluster


@pytest.mark.parametrize("release", ["dc55f97", "11bce34"])
def test_a_release_is_upgraded_to_tls_with_no_agent_cut_off_and_removed(cluster, release):
    def ports():
        (redis,) = (each for each in cluster.all("services") if each["metadata"]["name"] == "hetero-redis")
        return {each["port"]: each["nodePort"] for each in redis["spec"]["ports"]}

    cluster.run(f"""slurm-hetero config redis-users n001 users --url redis://hetero-redis:6379/0
        kubectl create secret generic slurm-hetero-redis --from-file users/service.url --from-file users/users.acl
        mkdir old; git -C {PROJECT} archive {release} helm deploy | tar -x -C old
        helm install hetero old/helm --set redis.type=NodePort""")
    cluster.wait_for_pods(agents_in="default")
    before, upgrade = ports(), "helm upgrade hetero helm --reuse-values"
    assert "lacks tls.crt" in cluster.shell(upgrade).stderr
    cluster.follow("Upgrading", leave_out=("helm",))
    assert "redis.plainPort" in cluster.shell(upgrade).stderr
    cluster.follow("Upgrading")
    assert ports().keys() == {6379, 6380} and ports()[6379] == before[6379]
    cluster.follow("Upgrading", block=1)
    assert ports().keys() == {6380}
    cluster.run(f"{upgrade} --set dashboards.enabled=true --set agent.privileged=true")
    cluster.run("helm upgrade hetero helm")
    cluster.run("helm upgrade hetero helm --set redis.tlsSecret=tls --set service.type=NodePort")
    cluster.run("helm uninstall hetero")
    eventually(lambda: not cluster.pods(), 90)
    assert len(cluster.all("persistentvolumeclaims")) == 1, "what was learned is kept"


def test_all_but_the_agent_are_admitted_as_restricted(cluster):
    cluster.run(LEVEL + "baseline")
    cluster.follow("On Kubernetes")
    eventually(lambda: cluster.pods() == [("default", "redis"), *[("default", "service")] * 2], 90)
    # That the agent and a service of root's are refused shows that each level is enforced.
    eventually(lambda: any("hetero-agent" in each["message"] and "violates PodSecurity" in each["message"]
                           for each in cluster.all("events")), 90)  # fmt: skip
    assert "runAsUser=0" in cluster.run(LEVEL + "restricted")
    cluster.run("helm uninstall hetero")
    eventually(lambda: not cluster.all("pods"), 90)

    assert "PodSecurity" not in cluster.follow("Pod Security")
    cluster.wait_for_pods(agents_in="hetero-agents")
    assert "PodSecurity" not in cluster.follow("With auth/slurm")
    eventually(lambda: any(each["spec"]["containers"][-1]["name"] == "sackd" for each in cluster.all("pods")), 90)
    assert [
        each["metadata"]["namespace"]
        for each in cluster.all("configmaps")
        if each["metadata"]["name"] == "hetero-agent"
    ] == ["hetero-agents"]


@pytest.mark.skipif(os.geteuid(), reason="it takes root to act as another user")
def test_munged_works_without_root_on_files_as_a_kubelet_mounts_them():
    pod = render("service: {runAsUser: 64030}")["Deployment", "site-service"]["spec"]["template"]["spec"]
    user, group = (pod["securityContext"][key] for key in ("runAsUser", "fsGroup"))
    mounts = f"""mount -t tmpfs -o mode=755 run /run; mount -t tmpfs -o mode=3777,gid={group} key /etc/munge
        install -d -m 2777 -g {group} /run/munge
        head -c 128 /dev/urandom | install -m 440 -g {group} /dev/stdin /etc/munge/..key
        ln -s ..key /etc/munge/munge.key"""
    as_user = f"setpriv --reuid {user} --regid 0 --groups {group} --no-new-privs"
    script = f"""{mounts}
        timeout 3 {as_user} {shlex.join(pod["containers"][1]["command"])} &
        sleep 2; {as_user} munge --no-input | {as_user} unmunge"""
    done = subprocess.run(["unshare", "--mount", "sh", "-ec", script], capture_output=True, text=True, timeout=30)
    assert f"({user})" in done.stdout, done.stderr


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Debian 13 with the image's packages, and a slurmctld. IMAGE_ROOT names one that has been built."""
    if not (root := os.environ.get("IMAGE_ROOT")):
        root, apt = (
            tmp_path_factory.mktemp("image") / "root",
            subprocess.check_output(["apt-config", "dump", "Acquire"]),
        )
        build = ["mmdebstrap", "--quiet", "--variant=essential", b"--aptopt=" + apt]
        subprocess.run([*build, "--include=slurm-client,sackd,slurmctld", "trixie", root], check=True, timeout=500)
    return root


@pytest.mark.skipif(os.geteuid(), reason="it takes root to act as another user")
@pytest.mark.parametrize("user", [0, 64030])
def test_the_service_reaches_a_slurm_under_auth_slurm_through_sackd(image, user):
    """Each container is a chroot with its volumes as a kubelet mounts them, read-only and with no capabilities."""
    values = f"{{service: {{runAsUser: {user}}}, slurm: {{keySecret: key, mungeSecret: ''}}}}"
    pod = render(values)["Deployment", "site-service"]["spec"]["template"]["spec"]
    service, sackd = pod["containers"]
    group = pod["securityContext"].get("fsGroup", 0)
    (key_volume,) = (each for each in pod["volumes"] if "projected" in each)
    mode = key_volume["projected"]["defaultMode"] | (0o440 if group else 0)
    conf = "ClusterName=test SlurmctldHost=localhost SlurmUser=slurm AuthType=auth/slurm CredType=cred/slurm "
    conf += "StateSaveLocation=/tmp SlurmctldPidFile=/tmp/pid MailProg=/bin/true "
    conf += "'NodeName=n1 NodeAddr=localhost' 'PartitionName=main Nodes=n1'"

    def container(mounts, command, who=f"--reuid {user} --regid 0 --groups {group}"):
        script = f"""mount --bind {image} root; mount -o remount,bind,ro root; mount --rbind /dev root/dev
            mount -t proc proc root/proc; mount -t tmpfs -o mode=755 run root/run; mount -t tmpfs tmp root/tmp
            install -d -o 64030 root/run/slurmctld\n"""
        for each in mounts:
            if each["mountPath"] in ("/etc/slurm", "/run/slurm"):
                script += f"mount --mkdir --bind {each['name']} root{each['mountPath']}\n"
        script += f"exec chroot root setpriv {who} --no-new-privs --bounding-set -all {shlex.join(command)}"
        return shlex.join(["unshare", "--mount", "sh", "-ec", script])

    as_slurm = "--reuid slurm --regid slurm --init-groups"
    controller = container([{"name": "controller", "mountPath": "/etc/slurm"}], ["slurmctld", "-D", "-i"], as_slurm)
    ask = container(
        service["volumeMounts"], ["sh", "-ec", "scontrol update Node=n1 Comment=signed; scontrol show node"]
    )
    script = f"""hostname localhost; ip link set lo up; ip address add 10.0.0.1/32 dev lo
        mount -t tmpfs pod /mnt; cd /mnt; mkdir root slurm controller
        install -d -m 3777 -g {group} slurm-with-key; install -d -m 2777 -g {group} sack-socket
        printf '%s\\n' {conf} | tee slurm/slurm.conf > controller/slurm.conf
        head -c 128 /dev/urandom | install -m 600 -o 64030 /dev/stdin controller/slurm.key
        for file in slurm.conf slurm.key; do
            install -m {mode:o} -g {group} controller/$file slurm-with-key/..$file; ln -s ..$file slurm-with-key/$file
        done
        {controller} >&2 &
        {container(sackd["volumeMounts"], sackd["command"])} >&2 &
        for try in $(seq 8); do timeout 5 {ask} && break; sleep 1; done"""
    command = ["unshare", "--mount", "--net", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert "Comment=signed" in done.stdout, done.stderr
