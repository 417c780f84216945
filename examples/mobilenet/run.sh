#!/usr/bin/env bash
# Quantises MobileNetV2 for an RK3588, and classifies a photograph. It works in a new folder, mobilenet-files.
# The board is emulated, unless you name your own: run.sh ssh:user@board
set -euo pipefail
show() { printf '\n$ %s\n' "$*"; "$@"; }
device=${1:-sim}

mkdir -p mobilenet-files
prepare=$(realpath "$(dirname "$0")/prepare.py")
cd mobilenet-files
[[ -f labels.txt ]] || show python "$prepare"
show edge build mobilenet_v2.onnx --target rk3588 --precision int8 --calibration calibration \
    --image input --mean 123.675,116.28,103.53 --std 58.395,57.12,57.375 --resize crop -o mobilenet_v2.edge
show edge run mobilenet_v2.edge -i cat.jpg --labels labels.txt --device "$device"
show edge verify mobilenet_v2.edge mobilenet_v2.onnx -i cat.jpg --device "$device"
