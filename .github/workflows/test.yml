name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      target:
        description: Make target
        type: choice
        options: [test, test-full]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache: false
      - name: Run the checks as root, which the lab needs
        env:
          TARGET: ${{ inputs.target || 'test' }}
          # The lab unpacks Debian's packages, for which this runner has no source.
          MIRROR: ${{ vars.DEBIAN_MIRROR }}
        run: sudo env "PATH=$PATH" "WEFT_DEBIAN_MIRROR=$MIRROR" make "$TARGET"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: lab-logs
          path: bin/lab-logs-*.tar.gz
          if-no-files-found: ignore
