"""`make bench`: everything that has a target in docs/performance.md, in one run."""

from benchmarks import files, growth, lists, small
from benchmarks.rig import rig

if __name__ == "__main__":
    small.main()
    with rig() as servers:
        lists.run(servers)
        growth.run(servers)
        files.run(servers)
