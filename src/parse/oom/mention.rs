//! Reads the sentence around an error's words, for errors that come without figures.

use super::squeezed::pattern;

pub(super) enum Context {
    Error,
    /// The program says that it carries on.
    Retry,
    /// The sentence only mentions the error, as a tip does.
    Mention,
}

/// `before` and `after` are the rest of the line around `words`. All three are squeezed.
pub(super) fn classify(before: &[u8], words: &[u8], after: &[u8]) -> Context {
    let is_tip = pattern!(concat!(
        // "Tip:", "If ...", "when you ...", "in case ..."
        r"(?:^|[^a-z])(?:tips?|hints?|note)[:\]]|(?:^|[:,;\]])if|(?:if|when|should)you|incase",
        // "to avoid ...", "may cause ..."
        r"|to(?:avoid|prevent)|(?:may|might|can|could|will)(?:cause|leadto|resultin|trigger|get|see|hit)$",
        // An item of a numbered list: "1." or "2) **"
        r"|^\d{1,2}[.)]\**$"
    ))
    .is_match(before);
    let error_word =
        pattern!("error|exception|fail|fatal|critical|caught|abort|stopped|crash|dueto");
    // Such as "... helps against CUDA out of memory" and "CUDA out of memory errors are ...".
    let continues =
        pattern!(r#"^["'`]?(?:\?|errors|issues|problems|means|may|might|can[^n]|could[^n])"#);
    let is_mid_sentence =
        pattern!(r#"[a-z]["'`]?$"#).is_match(before) && !error_word.is_match(words);
    let is_prose = !error_word.is_match(before) && (is_mid_sentence || continues.is_match(after));
    if is_tip || is_prose {
        Context::Mention
    } else if pattern!("retrying|fallingback|tryingtouse|tryingagain|skipping").is_match(after) {
        Context::Retry
    } else {
        Context::Error
    }
}
