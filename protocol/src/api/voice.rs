//! Methods about speech. They may take long, so send them on a connection of their own.

use super::Setting;
use crate::Problem;

records! {
    /// Says whether speech can be heard and made.
    pub struct GetVoice {
        /// Whose settings.
        #[serde(flatten)]
        setting: Setting,
    }

    /// A file that is being fetched.
    pub struct Download {
        /// Its name.
        file: String,
        /// Its bytes so far.
        done: u64,
        /// Its bytes in all, or 0 if that is unknown.
        total: u64,
    }

    /// What speech lacks.
    pub struct VoiceStatus {} optional {
        /// Why nothing can be transcribed.
        cannot_transcribe: Problem,
        /// Why nothing can be spoken.
        cannot_speak: Problem,
        /// What `voice/setup` is fetching.
        download: Download,
    }

    /// Fetches the models that the settings need, and answers when they are there.
    pub struct SetUpVoice {
        /// Whose settings.
        #[serde(flatten)]
        setting: Setting,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// Turns speech into text. Neither is stored.
    pub struct Transcribe {
        /// Whose settings.
        #[serde(flatten)]
        setting: Setting,
        /// A WAV, MP3, FLAC or Ogg file in base64. A provider may take M4A and WebM too.
        audio: String,
    }

    /// What was said.
    pub struct Transcription {
        /// The words, which may be none.
        text: String,
    }

    /// Turns text into speech.
    pub struct Speak {
        /// Whose settings.
        #[serde(flatten)]
        setting: Setting,
        /// At most 2,000 bytes.
        text: String,
    }

    /// Some speech.
    pub struct Speech {
        /// A WAV file in base64.
        audio: String,
    }
}
