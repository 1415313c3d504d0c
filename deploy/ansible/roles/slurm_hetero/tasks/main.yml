- name: Copy the kit
  ansible.builtin.import_tasks: kit.yml

- name: Give the node its own password
  when: slurm_hetero_kind == "node"
  no_log: true
  block:
    - name: Read the password on the controller
      ansible.builtin.slurp:
        src: /root/hetero-users/nodes/{{ inventory_hostname }}.url
      delegate_to: "{{ slurm_hetero_controller }}"
      register: slurm_hetero_url
      ignore_errors: "{{ ansible_check_mode }}"

    - name: Write the password on the node
      ansible.builtin.copy:
        content: "{{ slurm_hetero_url.content | b64decode }}"
        dest: /root/slurm-hetero-node.url
        mode: "0600"
      when: slurm_hetero_url is succeeded
      register: slurm_hetero_password

- name: Install
  ansible.builtin.import_tasks: installer.yml
