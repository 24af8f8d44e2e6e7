from dfo_dist.cli import main

if __name__ == "__main__":
    main(prog_name="dfo-dist")
