#!/bin/bash
# Measures this week's campaign, and writes the verdicts to monitoring/.
# Run it in the project's folder. It exits 0 only if all its commands do.
set -u

# scrontab does not pass on your environment. Put the folder of the heatsoak command here.
PATH=$PWD/.venv/bin:$PATH
campaign=weekly-$(date +%F)
status=0

# Continue if a node fails, so that the verdicts list it.
snakemake --profile slurm --configfile config/examples/weekly.yaml --config "campaign=$campaign" ||
    status=1

# With the rename, a collector never reads half a file. After an error, the file is empty.
publish() {
    heatsoak "$@" --format prometheus >"monitoring/$1.new" || status=1
    mv "monitoring/$1.new" "monitoring/$1.prom"
}

mkdir -p monitoring
publish accept "results/$campaign"
weeks=(results/weekly-*)
if ((${#weeks[@]} > 1)); then
    mapfile -t year < <(printf '%s\n' "${weeks[@]}" | tail -n 52)
    publish history "${year[@]}" --out monitoring/trends
fi
exit $status
