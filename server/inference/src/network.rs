//! A model's weights and tokenizer.

use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;
use tokenizers::{Tokenizer, TruncationParams};

use crate::FILES;

/// What sentence-transformers gives all-MiniLM-L6-v2.
const MAX_TOKENS: usize = 256;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) struct Network {
    tokenizer: Tokenizer,
    bert: BertModel,
}

impl Network {
    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let [config, tokenizer, weights] =
            FILES.map(|name| std::fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}")));
        let mut tokenizer = Tokenizer::from_bytes(tokenizer?)?;
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;
        let weights = VarBuilder::from_buffered_safetensors(weights?, DType::F32, &Device::Cpu)?;
        Ok(Self { tokenizer, bert: BertModel::load(weights, &serde_json::from_slice(&config?)?)? })
    }

    /// The mean of its tokens' vectors.
    pub(crate) fn embed(&self, text: &str) -> Result<Vec<f32>> {
        let ids = Tensor::new(self.tokenizer.encode(text, true)?.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
        Ok(self.bert.forward(&ids, &ids.zeros_like()?, None)?.mean(1)?.squeeze(0)?.to_vec1()?)
    }
}
