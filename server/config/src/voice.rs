//! `[voice]`: speech to text, and text to speech.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[voice]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct VoiceSettings {
    /// `PROVIDER:MODEL`, to transcribe there and not with whisper.cpp.
    pub transcriber: Option<String>,
    /// `PROVIDER:MODEL`, to make speech there and not with Piper.
    pub speaker: Option<String>,
    /// That provider's voice.
    pub speaker_voice: String,
    /// The name of one of whisper.cpp's models, or a file's full path.
    pub whisper_model: String,
    /// The name of one of Piper's voices, or a file's full path.
    pub piper_voice: String,
    /// The code of the language that you speak. By default it is detected.
    pub language: Option<String>,
}

impl Default for VoiceSettings {
    fn default() -> Self {
        let [speaker_voice, whisper_model, piper_voice] =
            ["alloy", "base", "en_US-ljspeech-medium"].map(str::to_owned);
        Self { transcriber: None, speaker: None, speaker_voice, whisper_model, piper_voice, language: None }
    }
}
