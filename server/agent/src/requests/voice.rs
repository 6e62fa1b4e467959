//! Speech, by a provider if the settings name one, and otherwise by programs on the machine.

use std::sync::Arc;

use base64::prelude::*;
use coderd_models::Endpoint;
use coderd_protocol::Problem;
use coderd_protocol::api::*;
use coderd_voice::VoiceContext;

use super::preview::SessionPreview;
use super::{Command, invalid, within};
use crate::Agent;

const MAX_SPOKEN_BYTES: usize = 2000;
/// Each format's extension, and the bytes that it has at an offset.
const FORMATS: [(&str, usize, &[u8]); 7] = [
    ("wav", 0, b"RIFF"),
    ("flac", 0, b"fLaC"),
    ("ogg", 0, b"OggS"),
    ("m4a", 4, b"ftyp"),
    ("webm", 0, b"\x1a\x45\xdf\xa3"),
    ("mp3", 0, b"ID3"),
    ("mp3", 0, b"\xff"),
];

fn voice_context(preview: &SessionPreview) -> VoiceContext<'_> {
    VoiceContext { settings: &preview.config.settings, env: &preview.client }
}

impl Agent {
    async fn audio_endpoint(&self, preview: &SessionPreview, name: &str) -> Result<Endpoint, Problem> {
        let models = self.models(&preview.config.settings, &preview.client).await?;
        let main = preview.model.clone().or_else(|| models.sources().choose(&[]).ok()).unwrap_or_default();
        models.beside(name, &main).await
    }

    /// `voice/status`
    pub async fn voice_status(self: &Arc<Self>, request: GetVoice) -> Result<VoiceStatus, Problem> {
        let preview = self.preview(request.setting).await?;
        let (voice_context, mut status) =
            (voice_context(&preview), VoiceStatus::new().download(self.voice.download()));
        status.cannot_transcribe = match &voice_context.settings.voice.transcriber {
            Some(name) => self.audio_endpoint(&preview, name).await.err(),
            None => self.voice.listener(&voice_context).err(),
        };
        status.cannot_speak = match &voice_context.settings.voice.speaker {
            Some(name) => self.audio_endpoint(&preview, name).await.err(),
            None => self.voice.speaker(&voice_context).err(),
        };
        Ok(status)
    }

    /// `voice/setup`
    pub async fn set_up_voice(
        self: &Arc<Self>,
        request: SetUpVoice,
        _: Option<&Command>,
    ) -> Result<Done, Problem> {
        self.voice
            .fetch(&voice_context(&self.preview(request.setting).await?), &self.http.clients)
            .await
            .map(|()| Done::new())
    }

    /// `voice/transcribe`
    pub async fn transcribe(self: &Arc<Self>, request: Transcribe) -> Result<Transcription, Problem> {
        let audio = BASE64_STANDARD.decode(request.audio).map_err(|_| invalid("`audio` is not base64"))?;
        let format =
            FORMATS.iter().find(|(_, at, mark)| audio.get(*at..).is_some_and(|it| it.starts_with(mark)));
        let (extension, ..) = format
            .ok_or_else(|| invalid("that is no audio file").advise("Give a WAV, MP3, FLAC or Ogg file."))?;
        let preview = self.preview(request.setting).await?;
        let settings = &voice_context(&preview).settings.voice;
        Ok(Transcription::new(match &settings.transcriber {
            Some(name) => {
                let endpoint = self.audio_endpoint(&preview, name).await?;
                self.http
                    .transcribe(&endpoint, audio, extension, settings.language.clone())
                    .await
                    .map_err(|it| it.problem)?
            }
            None => self.voice.transcribe(&voice_context(&preview), &audio).await?,
        }))
    }

    /// `voice/speak`
    pub async fn speak(self: &Arc<Self>, request: Speak) -> Result<Speech, Problem> {
        within("the text", request.text.len(), MAX_SPOKEN_BYTES)?;
        let preview = self.preview(request.setting).await?;
        let settings = &voice_context(&preview).settings.voice;
        let audio = match &settings.speaker {
            Some(name) => {
                let endpoint = self.audio_endpoint(&preview, name).await?;
                self.http
                    .speak(&endpoint, &request.text, &settings.speaker_voice)
                    .await
                    .map_err(|it| it.problem)?
            }
            None => self.voice.speak(&voice_context(&preview), &request.text).await?,
        };
        Ok(Speech::new(BASE64_STANDARD.encode(audio)))
    }
}
