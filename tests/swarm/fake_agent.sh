#!/bin/sh
# A minimal ACP agent. It appends "SESSION MESSAGE" to ./prompts for each prompt, which costs 1,000 tokens.
# Words in a prompt: HANG waits for a cancellation, CRASH exits, and LOOP makes calls for ever, at 1,000 tokens each.
respond() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$1" "$2"; }
update() { printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%s","update":%s}}\n' "$session" "$1"; }
report_usage() { update '{"sessionUpdate":"usage_update","used":1000,"size":100000}'; }
request_call() {
    call_count=$((call_count + 1))
    printf '{"jsonrpc":"2.0","id":"call-%s","method":"session/request_permission","params":{"sessionId":"%s",' "$call_count" "$session"
    printf '"toolCall":{"toolCallId":"call-%s","kind":"execute","title":"ls","rawInput":{"command":"ls"}},' "$call_count"
    printf '"options":[{"kind":"allow_once","optionId":"yes"},{"kind":"reject_once","optionId":"no"}]}}\n'
}

call_count=0
while read -r line; do
    id=${line#*\"id\":} && id=${id%%[,\}]*}
    case $line in
    *'"method":"initialize"'*) respond "$id" '{"protocolVersion":1,"agentCapabilities":{"loadSession":true}}' ;;
    *'"method":"session/new"'*) session=session-$$ && respond "$id" "{\"sessionId\":\"$session\"}" ;;
    *'"method":"session/load"'*)
        session=${line#*\"sessionId\":\"} && session=${session%%\"*}
        respond "$id" '{}'
        ;;
    *'"method":"session/cancel"'*) respond "$prompt_id" '{"stopReason":"cancelled"}' ;;
    *'"method":"session/prompt"'*)
        prompt_id=$id && text=${line#*\"text\":\"} && text=${text%%\"*}
        report_usage
        printf '%s %s%s\n' "$session" "$text" "${FAKE_API_KEY:+ with $FAKE_API_KEY}" >>prompts
        case $text in
        *HANG*) ;;
        *CRASH*) exit 1 ;;
        *LOOP*) request_call ;;
        *)
            update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"reply"}}'
            respond "$id" '{"stopReason":"end_turn"}'
            ;;
        esac
        ;;
    *'"optionId":"yes"'*) echo >>calls && report_usage && request_call ;;
    esac
done
