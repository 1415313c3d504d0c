- name: Run the installer
  ansible.builtin.command:
    argv: >-
      {{ ["/root/slurm-hetero-kit/install", slurm_hetero_kind, "--service", slurm_hetero_service]
         + slurm_hetero_arguments[slurm_hetero_kind] + (["--dry-run"] if ansible_check_mode else []) }}
  vars:
    slurm_hetero_arguments:
      controller: >-
        {{ [slurm_hetero_nodes | join(",")] + (["--placement"] if slurm_hetero_placement | bool else [])
           + (["--redis", slurm_hetero_redis] if slurm_hetero_redis else []) }}
      node: [/root/slurm-hetero-node.url]
      login: []
  environment: >-
    {{ {"PATH": slurm_hetero_slurm_bin ~ ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"} | combine(slurm_hetero_environment) }}
  # A check has copied nothing, so the installer can say more only where the kit and the password are there already.
  when: not ansible_check_mode or not (slurm_hetero_stale or slurm_hetero_kind == "node" and
    (slurm_hetero_url is failed or slurm_hetero_password is changed))
  check_mode: false
  register: slurm_hetero_installer
  changed_when: "'change: ' in slurm_hetero_installer.stdout"

- name: Show what the installer did, and what it left alone
  ansible.builtin.debug:
    var: slurm_hetero_installer.stdout_lines
  when: slurm_hetero_installer is changed or "note:" in slurm_hetero_installer.stdout | default("")
