name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest Ubuntu gives programs that run on the most systems.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 180
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - name: Install what the tuned build needs
        if: runner.os == 'Linux'
        run: |
          rustup component add llvm-tools
          sudo apt-get update
          sudo apt-get install -y bubblewrap tmux
      - uses: actions/setup-python@v5
        if: runner.os == 'Linux'
        with:
          python-version: "3.11"
      - run: .ci/package
      - name: See that the programs are of this version, and start
        run: |
          test "v$(target/dist/coder --version | cut -d ' ' -f 2)" = "$GITHUB_REF_NAME"
          target/dist/coder sessions list
          target/dist/coder daemon stop
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: target/packages/*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum coderd* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --title "$GITHUB_REF_NAME" coderd* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
