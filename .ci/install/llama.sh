#!/bin/sh
# Installs llama.cpp's server and a very small chat model, against which the OpenAI-compatible back end is tested.
set -eu
tools=${ASKUP_TOOLS:?set ASKUP_TOOLS to the directory to install in}
prefix=$tools/llama
model=$prefix/smollm2-135m-instruct.gguf

[ -x "$prefix/bin/llama-server" ] || micromamba create -q -y -p "$prefix" -c conda-forge 'llama.cpp=9222=cpu*'
if [ ! -f "$model" ]; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python3 -m venv "$scratch/venv"
  "$scratch/venv/bin/pip" install -q gguf==0.19.0 huggingface_hub==2.9.0 numpy==2.4.6
  HF_HOME=$scratch/hub "$scratch/venv/bin/python" "$(dirname "$0")/llama_model.py" "$model.part"
  mv "$model.part" "$model"
fi

# The server takes its model from this variable, so tests need only find the program.
mkdir -p "$tools/bin"
cat > "$tools/bin/llama-server" <<WRAPPER
#!/bin/sh
export LLAMA_ARG_MODEL='$model'
exec '$prefix/bin/llama-server' "\$@"
WRAPPER
chmod +x "$tools/bin/llama-server"
