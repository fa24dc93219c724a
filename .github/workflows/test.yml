name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # The scripts install Debian 12's packages. The tests mount filesystems, make cgroups and run
    # containers, and their scratch files must not lie on the container's overlay.
    container:
      image: debian:12
      options: --privileged --init --cgroupns=host --volume /tmp --volume /var/tmp
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
