# Written by `apeira capture install`. Usage: capture-hook.sh COMMAND...
#
# Runs the command that starts a capture. If capture is in trouble, it prints a line that the
# coding agent shows to the person and not to the model, once for each session. This is a shell
# script, kept beside the settings, so that it still works when Apeira has moved.

folder=${0%/*}
event=$(cat)

if ! "$@" </dev/null >/dev/null 2>&1; then
  message='Apeira has moved, so this session is not being saved. Run: apeira capture install'
elif [ -e "$folder/capture-trouble" ]; then
  message='Apeira is failing to save or sync your sessions. Run: apeira capture status'
else
  exit 0
fi

field() { printf %s "$event" | grep -o "\"$1\": *\"[A-Za-z0-9_-]*\"" | head -n 1 | cut -d'"' -f4; }

[ "$(field hook_event_name)" = SessionEnd ] && exit 0
mkdir -p "$folder/warned"
mkdir "$folder/warned/session-$(field session_id)" && printf '{"systemMessage": "%s"}\n' "$message"
exit 0
