# The controller comes first, since it makes the nodes' passwords. docs/reference/install.md has an inventory.
- name: Install slurm-hetero on the controller
  hosts: slurm_controller
  become: true
  roles:
    - {role: slurm_hetero, slurm_hetero_kind: controller}

- name: Install slurm-hetero on the compute nodes
  hosts: slurm_nodes
  become: true
  roles:
    - {role: slurm_hetero, slurm_hetero_kind: node}

- name: Install slurm-hetero on the login nodes
  hosts: slurm_login
  become: true
  roles:
    - {role: slurm_hetero, slurm_hetero_kind: login}

- name: After an upgrade, close Redis's old port if every node has left it
  hosts: slurm_controller
  become: true
  gather_facts: false
  tasks:
    - name: Run the installer again
      ansible.builtin.include_role: {name: slurm_hetero, tasks_from: installer}
      vars: {slurm_hetero_kind: controller}
