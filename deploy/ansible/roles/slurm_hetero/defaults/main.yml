# controller, node or login. site.yml sets it.
slurm_hetero_kind: login
# Mark jobs, and steer them. It takes a kit with the plugin. It acts once: after that, service.toml has the say.
slurm_hetero_placement: false

# The kit, on the machine that runs Ansible. By default, the one that this role is in.
slurm_hetero_kit: "{{ role_path }}/../../../.."
# The hosts of the inventory that Redis is on, and that jobs run on. The latter must have their names in Slurm.
slurm_hetero_controller: "{{ groups.slurm_controller | first }}"
slurm_hetero_nodes: "{{ groups.slurm_nodes }}"
# The service, as every host reaches it: HOST or HOST:PORT.
slurm_hetero_service: "{{ slurm_hetero_controller }}"
# The controller's Redis, as the nodes reach it: HOST or HOST:PORT. By default, as before, or else the service's host.
slurm_hetero_redis: ""

# The folder of Slurm's commands.
slurm_hetero_slurm_bin: /usr/bin
# SLURM_CONF or SLURM_CONF_SERVER, if Slurm's commands need one.
slurm_hetero_environment: {}
