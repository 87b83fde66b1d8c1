# shellcheck shell=bash
_vgpu() {
    local word=${COMP_WORDS[COMP_CWORD]} choices='--help'
    if ((COMP_CWORD == 1)); then
        choices='run login info hosts smi kill ping sidecar --help --version'
    elif [[ ${COMP_WORDS[1]} == smi || ${COMP_WORDS[1]} == hosts ]]; then
        choices+=' --json'
    elif [[ ${COMP_WORDS[1]} == sidecar && $word == -* ]]; then
        choices+=' --socket --gpus --memory --model --copy-stub --pod --secret --health --check'
    elif [[ ${COMP_WORDS[1]} == run && ${COMP_WORDS[COMP_CWORD - 1]} == --trace ]]; then
        choices=''
    elif [[ ${COMP_WORDS[1]} == run && " ${COMP_WORDS[*]:0:COMP_CWORD} " != *' -- '* ]]; then
        choices+=' --host --pool --gpus --memory --model --local --stats --trace --wait --'
    elif [[ ${COMP_WORDS[1]} == login && $word == -* ]]; then
        choices+=' --pool'
    elif [[ $word != -* ]]; then
        choices=''
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _vgpu vgpu
