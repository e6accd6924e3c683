#!/usr/bin/env bash
# What the online recipes share: run rlcompopt with these arguments, or with --dry_run among them, only print that.
words=(rlcompopt) dry=
for word in "$@"; do
  case $word in
  --dry_run | --dry-run) dry=1 ;;
  *) words+=("$word") ;;
  esac
done
[ -n "$dry" ] || exec "${words[@]}"
printf '%q ' "${words[@]}"
echo
