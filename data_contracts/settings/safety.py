"""Settings for crisis detection. They are deployment settings, so runs do not store them."""

from dataclasses import dataclass

from empathflow.data_contracts.settings.section import SettingsSection, create_setting

DEFAULT_CRISIS_REPLY = (
    "I'm really sorry that you're facing this, and I'm glad you told me. I'm only a program, and this needs a person. "
    "If anyone is in danger or needs urgent medical care, please call your local emergency number now, such as 112, "
    "911 or 999. You can also talk to someone who will listen: findahelpline.com lists free helplines by country, and "
    "in the US or Canada you can call or text 988. If you can, ask someone you trust to be with you."
)


@dataclass(frozen=True)
class SafetySettings(SettingsSection):
    """Crisis detection, and the fixed reply that replaces the model's."""

    crisis_detection: bool = create_setting(
        True, "Check the speaker's turns for self-harm, abuse, threatened violence and medical emergencies."
    )
    crisis_reply: str = create_setting(DEFAULT_CRISIS_REPLY, "Fixed reply to a flagged conversation.", min_length=1)
