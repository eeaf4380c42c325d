import shlex
import subprocess
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callboard.domain.action import Action
from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput
from callboard.domain.policy import Policy, Rule, amend
from callboard.domain.shell import MAX_LINE_CHARS, MAX_WORDS

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def judge(line, **scopes):
    return Policy(**scopes).judge(Action(frozenset(["processSpawn"]), line))


def decide(line, **scopes):
    return judge(line, **scopes).decision


def prefix(decision, command):
    return Rule(decision, command=command)


EVERYDAY = [
    "cd x && python -m pytest -q 2>&1 | tail",
    'for f in *.py; do wc -l "$f"; done',
    "git -C $repo status --short; git log --oneline -5 | cat",
    "git add -A && git commit -m \"$(cat <<'E'\nDrop `rm`; git push later\nE\n)\"",
    "cat > notes.md <<'E'\nrm -rf $(x) `y`\nE",
    "cat <<E > out.txt\nhome is $HOME, today is $(date)\nE",
    "python3 - <<'E'\nprint(1)\nE",
    "grep -rn 'rm -rf' . | xargs -I{} echo {} # rm",
    "find . -name '*.py' -exec grep -l rm {} + | xargs wc -l",
    '"$VENV/bin/python" -m pip install -e ".[dev]"',
    'source "$VENV/bin/activate" && export A=$(pwd) && env PATH=$PATH:bin timeout 60 make test',
    "command -v rm; which rm; bash --version; bash scripts/test.sh; sh -c 'ls | wc -l'",
    "if [ -f x ] && [[ $y =~ ^a ]]; then echo $((1 + 2)); else diff <(ls a) <(ls b); fi",
    "pytest \\\n  -q \\\n  tests",
    'while read -r line; do echo "${line%.py}"; done < files; echo `date` `pwd`',
    "sed -i 's/a/b/' f && awk '{print $1}' f; npm run build; uv run pytest; gh pr view 3",
    "python - <<'E' 2>&1 | tail -5; ls\nError = 'rm x'\nE",
    "cat > a <<A && cat > b <<-B\n$HOME\nA\n\trm x\n\tB\nls",
    'echo "costs $ 5" "${x:-$(pwd)}"; $HOME/.cargo/bin/cargo build; npm run $script',
    'a=(1 2); [ $# -eq 0 ] && echo ${#a[@]} "${a[0]}" ${f//a/b} $? # done',
    "",
]
DELETING = [
    "rm x",
    "/bin/rm x",
    "A=1 'r'\"m\" x",
    "\\rm x",
    "r\\\nm x",
    "ls\n\\rm x",
    "ls\n\\\nrm x",
    "ls | (cd . && { rm x; })",
    'echo "$(rm x)"',
    "echo `echo \\`rm x\\``",
    "echo `ls` `rm x`",
    "echo ${a:-`rm x`}",
    "a=b; echo ${a#$(rm x)}",
    "cat <(rm x)",
    "cat <<E\n$(rm x)\nE",
    "cat <<E\n`rm x`\nE",
    "cat <<-E\n\t$(rm x)\n\tE",
    "cat <<E | rm x\nE",
    "bash <<'E'\nrm x\nE",
    "sh <<< 'rm x'",
    "echo rm x | sh",
    "source <(echo rm x)",
    "f() { rm x; }; f",
    "command env -u A B=1 nohup timeout -s KILL 5 rm x",
    "env -S 'rm x'",
    "env >/dev/null rm x",
    "true && env 2>&1 rm x",
    "echo x | xargs -n 1 rm",
    "echo rm | xargs -I % env % x",
    "bash -o pipefail -ec 'eval \"rm x\"'",
    "find . -name x -delete",
    "find . -name x -exec rm {} \\;",
    "trap 'rm x' EXIT",
    "time { rm x; }",
    "c=rm; $c x",
    "$(echo rm) x",
    "$'\\x72m' x",
    '$"rm" x',
    "/bin/r[m] x",
    "env {rm,x}",
    "a=$ rm x",
    "a\\\nb=c rm x",
    "2>&1 ` `rm x",
    "echo \\ # ; rm x",
    'echo "$ $(rm x)"',
    "echo \"${a:-'$(rm x)'}\"",
    "cat <<E\nE \ncat <<F\nE\nrm x\nF",
    "cat <<E\n$(ls)\n E\n'\nE\nrm x\n#'",
    "cat <<EOF\nE\\\nOF\nrm x\nEOF",
    "echo '<<E\n'; rm x\nE\n",
    "cat <<E; echo 'a\n'; rm x\nE\n",
]


@pytest.mark.parametrize("line", EVERYDAY)
def test_everyday_commands_are_allowed_by_default(line):
    assert decide(line) == "allow", judge(line).reason


@pytest.mark.parametrize("line", DELETING)
def test_a_line_with_which_bash_deletes_a_file_is_caught(line, tmp_path):
    (tmp_path / "x").touch()
    subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, input=b"")
    assert not (tmp_path / "x").exists()
    assert decide(line) == "prompt"
    assert decide(line, agent=[Rule("deny", "fileDelete")]) == "deny"
    if "-delete" not in line:
        assert decide(line, agent=[Rule("allow", "fileDelete"), prefix("deny", "rm")]) == "deny"


@pytest.mark.parametrize(
    ("line", "effect"),
    [
        ("git -C x -c k=v --no-pager push", "gitPush"),
        ("git $verb", "gitPush"),
        ("git -c alias.p=push p", "gitPush"),
        ("sudo -Eu root git clean -fd", "fileDelete"),
        ("git commit -m x", "gitCommit"),
        ("gh -R a/b pr create", "prCreate"),
        ("gh pr --repo a/b merge 3", "prPublish"),
        ("gh api -X POST repos/a/b/issues", "vendorSyncWrite"),
        ("gh auth token", "secretAccess"),
        ("python3.12 -m pip -q install x", "packageInstall"),
        ("uv pip install x", "packageInstall"),
        ("apt-get -y install x", "packageInstall"),
        ("npm --prefix web ci", "networkEgress"),
        ("curl example.test", "networkEgress"),
    ],
)
def test_commands_have_their_effects(line, effect):
    assert decide(line, agent=[Rule("deny", effect)]) == "deny"


def test_the_defaults_ask_about_what_is_hard_to_undo():
    allowed = {
        effect
        for effect in get_args(Effect)
        if Policy().judge(Action(frozenset([effect]))).decision == "allow"
    }
    assert allowed == {
        *("gitCommit", "networkEgress", "packageInstall", "processSpawn", "workspaceMutation")
    }
    assert Policy(denied=frozenset(get_args(Effect))).judge(Action()).decision == "allow"


def test_the_most_specific_scope_decides_and_the_mode_comes_before_all():
    allow, deny = [Rule("allow", "gitPush")], [Rule("deny", "gitPush")]
    assert decide("git push", workspace=deny, agent=allow) == "allow"
    verdict = judge("ls; git push", conversation=deny, agent=allow)
    assert verdict.reason == (
        '`git push` (gitPush) is denied under the conversation\'s rule "deny gitPush".'
    )
    leave = [*allow, prefix("allow", "git push")]
    verdict = judge("git push", mode="plan", denied=frozenset(["gitPush"]), conversation=leave)
    assert (verdict.decision, verdict.remedy) == ("deny", ())
    assert "plan mode" in verdict.reason


def test_the_longest_prefix_of_whole_words_decides_within_a_scope():
    rules = [prefix("deny", "make"), prefix("allow", "make test")]
    assert decide("make test -j2", agent=rules) == "allow"
    assert decide("make tests", agent=rules) == "deny"
    assert decide("make $target", agent=rules) == "deny"
    assert decide("makeself", agent=rules) == "allow"
    assert decide("make test", agent=rules, conversation=rules[:1]) == "deny"


def test_a_prefix_answers_only_for_the_effects_that_its_words_show():
    assert decide("git push", agent=[prefix("allow", "git")]) == "prompt"
    rules = [Rule("deny", "gitPush"), prefix("allow", "git push origin")]
    assert decide("git -C x push origin main", agent=rules) == "allow"
    assert decide("git push fork", agent=rules) == "deny"
    assert decide("git push origin", agent=rules[1:], conversation=rules[:1]) == "deny"
    assert decide("sudo rm x", agent=[prefix("allow", "sudo")]) == "prompt"


def test_allowing_an_effect_does_not_lift_a_denied_prefix():
    leave = [Rule("allow", "gitPush"), Rule("allow", "processSpawn")]
    scopes = {"conversation": leave, "workspace": [prefix("deny", "git push --force")]}
    assert decide("git push --force", **scopes) == "deny"
    assert decide("git push origin", **scopes) == "allow"


def test_without_a_sandbox_every_shell_line_asks_and_names_both_ways_out():
    for line in ("ls", "> file", "rm x"):
        verdict = judge(line, unsandboxed=True)
        assert verdict.decision == "prompt"
        assert "bubblewrap" in verdict.reason
        assert "--sandbox off" in verdict.reason
    scopes = {"unsandboxed": True, "agent": [prefix("allow", "ls")]}
    assert decide("/bin/ls -l", **scopes) == "allow"
    assert decide("./ls", **scopes) == "prompt"


def test_the_remedy_is_the_command_itself_and_there_is_none_for_the_unknown():
    assert judge("ls && rm -rf 'a b'").remedy == (prefix("allow", "rm -rf 'a b'"),)
    assert Policy().judge(Action(frozenset(["gitPush"]))).remedy == (Rule("allow", "gitPush"),)
    assert judge("rm x; $cmd").remedy == ()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("echo " + "a" * MAX_LINE_CHARS, "longer than"),
        ("ls;" * (MAX_WORDS + 1), "words"),
        ("env " * 50 + "ls", "deep"),
        ("echo 'open", "cannot be parsed"),
    ],
    ids=range(4),
)
def test_a_line_that_cannot_be_read_asks_and_says_why(line, cause):
    verdict = judge(line)
    assert verdict.decision == "prompt"
    assert cause in verdict.reason
    assert len(verdict.reason) < 300


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"decision": "allow"}, "exactly one"),
        ({"decision": "allow", "effect": "gitPush", "command": "git"}, "exactly one"),
        ({"decision": "ask", "effect": "gitPush"}, "allow, prompt, deny"),
        ({"decision": "deny", "effect": "push"}, "gitPush"),
        ({"decision": "deny", "command": " "}, "text such as"),
        ({"decision": "deny", "command": "git 'push"}, "quotation"),
        ({"decision": "deny", "command": "git push *"}, "no pattern"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(fields, message):
    with pytest.raises(InvalidInput, match=message):
        Rule(**fields)


def test_rules_and_verdicts_can_be_stored():
    verdict = judge("rm x", agent=[prefix("prompt", "rm")])
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(verdict), type=type(verdict)) == verdict
    with pytest.raises(msgspec.ValidationError, match="comand"):
        msgspec.convert({"decision": "deny", "comand": "rm"}, Rule)


WRAPPINGS = [
    "({} )".format,
    "ls && {}".format,
    "{} | cat".format,
    'echo "$( {} )"'.format,
    "if true; then {}; fi".format,
    lambda line: f"sudo sh -c {shlex.quote(line)}",
    lambda line: f"eval {shlex.quote(line)}",
]
simple = st.sampled_from(["ls", "rm -r x", "git push", "git -C x push -f", "make a", "git $x"])
decisions = st.sampled_from(["allow", "prompt", "deny"])
rules = st.lists(
    st.builds(Rule, decisions, st.sampled_from(["gitPush", "fileDelete", "processSpawn"]))
    | st.builds(prefix, decisions, st.sampled_from(["git", "git push", "git push -f", "rm"])),
    max_size=3,
)
policies = st.fixed_dictionaries(
    {"conversation": rules, "agent": rules, "workspace": rules, "unsandboxed": st.booleans()}
)


@seeded
@given(simple, st.lists(st.sampled_from(WRAPPINGS), max_size=4), policies)
def test_wrapping_a_command_never_softens_its_answer(line, wrappings, scopes):
    order = ["allow", "prompt", "deny"].index
    bare = decide(line, **scopes)
    for wrap in wrappings:
        line = wrap(line)
    assert order(decide(line, **scopes)) >= order(bare)


@seeded
@given(st.lists(simple, min_size=1, max_size=3).map(" && ".join), policies)
def test_a_remedy_ends_the_question(line, scopes):
    verdict = judge(line, **scopes)
    if verdict.remedy:
        scopes = scopes | {"conversation": amend(scopes["conversation"], verdict.remedy)}
        assert decide(line, **scopes) == "allow"
    else:
        assert verdict.decision != "prompt" or "$x" in line


@seeded
@given(
    st.lists(st.sampled_from([*"\"'`$(){}<>|&;\\\n =-é\x1b\ud800", "rm ", "sh ", "<<E", "env "]))
)
def test_any_text_gets_a_verdict_with_a_printable_reason(pieces):
    assert judge("".join(pieces), unsandboxed=True).reason.isprintable()
