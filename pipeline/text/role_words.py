"""Words that denote a speaker or a listener, as regular expression alternatives."""

import re

SPEAKER_WORDS = (
    "user|usr|customer|client|caller|human|speaker|seeker|patient|visitor|requester|prompter|inbound|incoming|"
    "kunde|kundin|cliente|klant|usuario|utilisateur"
)
LISTENER_WORDS = (
    "agent|assistant|bot|chatbot|support|supporter|service|listener|counsell?or|therapist|operator|advis[eo]r|"
    "helper|staff|admin|doctor|gpt|outbound|outgoing|berater|beraterin|agente|asesor|conseiller|medewerker"
)
CHINESE_SPEAKERS = "用户|客户|顾客|来访者"
CHINESE_LISTENERS = "客服|助手|咨询师"
_ROLE_WORD_PATTERN = re.compile(
    rf"(?<![^\W\d_])({SPEAKER_WORDS}|{LISTENER_WORDS})(?![^\W\d_])|{CHINESE_SPEAKERS}|{CHINESE_LISTENERS}"
)


def remove_role_words(label: str) -> str:
    """Return the lower-case `label` with each role word replaced by a space."""
    return _ROLE_WORD_PATTERN.sub(" ", label)
