# Sourced by the other scripts. `use_environment DIR REQUIREMENT...` creates the virtual
# environment if need be, installs into it and activates it. PYTHON picks the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export ORT_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0 UV_PYTHON_DOWNLOADS=never
LIGHT_EXTRAS=heic,parquet,plot,video

use_environment() {
    local folder=$1
    shift
    [ -x "$folder/bin/pip" ] || "${PYTHON:-python3}" -m venv "$folder"
    source "$folder/bin/activate"
    pip install --quiet --disable-pip-version-check "$@"
}
