import sys


def main() -> None:
    if sys.argv[1:] == ["hook"]:  # a person at srun is waiting, so the other commands are not loaded
        from slurm_hetero.client.hook import answer

        print(answer(sys.stdin.buffer.read()))
    else:
        from slurm_hetero import cli

        try:
            cli.main()
        except ModuleNotFoundError as error:
            package = str(error.name).partition(".")[0]
            sys.exit(
                f"slurm-hetero: this needs the Python package {package}, which is not installed. A compute node "
                "has only some: use a login node, or have an admin run `kit/install login` here too"
            )


if __name__ == "__main__":
    main()
