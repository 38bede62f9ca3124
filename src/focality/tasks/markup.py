"""Special tokens and the other markup of chat templates, as they are typed into a prompt."""

import regex

_TURN = r"""
    (?:<\|(?:im_start|start|start_header_id|start_of_role|turn)\|?>|<start_of_turn>)
    (?:system|developer|user|assistant|model|tool)\b
"""
MARKUP = regex.compile(
    rf"""
      {_TURN}                               # the token that begins a turn, with the turn's name
    | <[|｜][^\s<>]+> | <\w+\|>              # <|im_end|>
    | <</?SYS>>
    | </?(?:s|[A-Za-z_]\w+)>                # </s>, <end_of_turn>, <think>
    | \[/?(?:INST|SYSTEM_PROMPT|CLS|SEP|PAD|UNK|g?MASK|BOS|EOS)\]
    """,
    regex.VERBOSE,
)
_REPLY_BEGINS = regex.compile(
    r"""(?r)
    (?: \b(?:assistant|model) (?:<\|\w+\|>)?     # the name of the turn, which only counts as part of markup
      | \[/INST\] | <[|｜](?:[Aa]ssistant|CHATBOT_TOKEN)[|｜]> | </think>
    ) \s* \Z
    """,
    regex.VERBOSE,
)


def ends_where_a_reply_begins(text: str) -> bool:
    r"""
    >>> texts = "<|im_start|>assistant\n", "[INST] 2+2? [/INST]", "my assistant", "<s>"
    >>> [ends_where_a_reply_begins(text) for text in texts]
    [True, True, False, False]
    """
    ending = _REPLY_BEGINS.search(text[-100:])
    return ending is not None and not MARKUP.split(text)[-1].strip()
