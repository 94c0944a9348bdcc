# Has an agent review a pull request from outside, and run its code, with a key that neither sees.
# Keep it as .github/workflows/review.yml. Postern's docs/deployment.md has the set-up and the reasons.
name: Review

# Unlike pull_request, this has secrets for a fork, and takes this file from the default branch.
on:
  pull_request_target:
    types: [labeled]

permissions: {}

defaults:
  run:
    shell: bash # with pipefail

jobs:
  review:
    if: github.event.label.name == 'agent-review'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    concurrency:
      group: review-${{ github.event.pull_request.number }}
      cancel-in-progress: true

    steps:
      # The package loads the AppArmor profile without which Ubuntu gives no user namespaces.
      - name: Install Postern
        env:
          URL: ${{ vars.POSTERN_DEB_URL }}
          SHA256: ${{ vars.POSTERN_DEB_SHA256 }}
        run: |
          : "${URL:?set the variable POSTERN_DEB_URL}" "${SHA256:?set POSTERN_DEB_SHA256}"
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/postern.deb" "$URL"
          sha256sum --check --strict <<<"$SHA256  $RUNNER_TEMP/postern.deb"
          sudo apt-get update
          sudo apt-get install --yes "$RUNNER_TEMP/postern.deb"
          postern doctor

      - name: Install the agent
        run: |
          npm install --prefix "$RUNNER_TEMP/agent" @anthropic-ai/claude-code@2.1.358
          echo "$RUNNER_TEMP/agent/node_modules/.bin" >>"$GITHUB_PATH"

      - name: Check out the policy from the default branch
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: trusted
          persist-credentials: false

      # From here on, nothing of the pull request may run outside `postern run`.
      - name: Check out the pull request
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.pull_request.head.sha }} # as labelled, whatever is pushed later
          path: untrusted
          fetch-depth: 0
          persist-credentials: false
          allow-unsafe-pr-checkout: true

      - name: Run the agent
        timeout-minutes: 20
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          results=$RUNNER_TEMP/results
          mkdir "$results"
          # The agent gets a copy, because actions/checkout runs git in its directory after the job.
          cp -a untrusted "$RUNNER_TEMP/work"
          cd "$RUNNER_TEMP/work"

          review() {
            postern run --config "$GITHUB_WORKSPACE/trusted/.github/postern.yaml" \
              --state "$RUNNER_TEMP/state" --agent reviewer -- \
              claude --bare --allowedTools=Bash,Read --print \
              "Review the change that 'git diff $BASE...HEAD' shows. Run its tests if you can."
          }
          # The runner would run workflow commands in either stream.
          { review </dev/null | head -c 1M >"$results/review.txt"; } 2>&1 |
            head -c 1M >"$results/messages.txt"

      - name: Show what the agent wrote
        if: always()
        run: |
          resume=$(openssl rand -hex 16)
          echo "::stop-commands::$resume"
          cat "$RUNNER_TEMP"/results/{review,messages}.txt 2>&1 || true
          printf '\n::%s::\n' "$resume"

      # The rest of the state directory holds private keys.
      - name: Gather the audit log
        if: always()
        run: |
          cp -r "$RUNNER_TEMP"/state/{audit,seals,audit.pub} "$RUNNER_TEMP/results"
          postern audit verify "$RUNNER_TEMP/results/audit" --key "$RUNNER_TEMP/results/audit.pub"

      - name: Keep the review and the audit log
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: review-${{ github.run_attempt }}
          path: ${{ runner.temp }}/results
          retention-days: 30
