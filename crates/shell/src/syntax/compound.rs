//! Compound commands. The grammar says where their keywords are, and the lists between must end just there.

use super::grammar::Keywords;
use super::{AMBIGUOUS, Form, INVALID, Piece, Reader, Refusal, Script, Word, is_name};

impl<'a> Reader<'a> {
    /// Reads a compound command, if one starts here.
    pub(super) fn compound(&mut self) -> Result<Option<Form<'a>>, Refusal> {
        let opener = match self.next_token() {
            "" if self.rest().starts_with("((") => "((",
            "" if self.peek() == Some(b'(') => "(",
            opener @ ("{" | "if" | "while" | "until" | "for" | "case" | "[[") => opener,
            "function" => return self.named_function().map(Some),
            "select" | "coproc" | "repeat" | "foreach" | "!" => return Err("it uses a keyword that is not analysed"),
            _ => return Ok(None),
        };
        self.nested(|reader| {
            let keywords = &mut reader.keywords()?;
            if reader.keyword(keywords)? != opener {
                return Err(AMBIGUOUS);
            }
            let form = reader.compound_after(opener, keywords)?;
            if keywords.next().is_some() { Err(AMBIGUOUS) } else { Ok(Some(form)) }
        })
    }

    fn compound_after(&mut self, opener: &str, keywords: &mut Keywords) -> Result<Form<'a>, Refusal> {
        Ok(match opener {
            "(" => Form::Subshell(self.block(keywords)?),
            "{" => Form::Group(self.block(keywords)?),
            "if" => Form::If((0..keywords.len()).map(|_| self.block(keywords)).collect::<Result<_, _>>()?),
            "for" => self.for_loop(keywords)?,
            "case" => self.case(keywords)?,
            "[[" => self.test(keywords)?,
            "((" => {
                self.require_bash()?;
                let expression = self.arithmetic("))")?;
                self.keyword(keywords)?;
                Form::Arithmetic(expression)
            }
            _ => Form::While { condition: self.block(keywords)?, body: self.block(keywords)? },
        })
    }

    /// A list, and the keyword that ends it.
    pub(super) fn block(&mut self, keywords: &mut Keywords) -> Result<Script<'a>, Refusal> {
        let script = self.list()?;
        self.keyword(keywords)?;
        Ok(script)
    }

    fn words(&mut self) -> Result<Vec<Word<'a>>, Refusal> {
        let mut words = Vec::new();
        while self.skip_blanks().map(|()| self.at_word())? {
            words.push(self.word()?);
        }
        Ok(words)
    }

    fn for_loop(&mut self, keywords: &mut Keywords) -> Result<Form<'a>, Refusal> {
        self.skip_blanks()?;
        if self.rest().starts_with("((") {
            self.keyword(keywords)?;
            let start = self.arithmetic(";")?;
            self.at += 1;
            let mut each_time = self.arithmetic(";")?;
            each_time.push(Piece::Bare(self.take(1)));
            each_time.extend(self.arithmetic("))")?);
            self.keyword(keywords)?;
            return Ok(Form::Count { start, each_time, body: self.loop_body(keywords)? });
        }
        let mut words = self.words()?.into_iter();
        let name = words.next().map(|word| word.raw).filter(|name| is_name(name)).ok_or(INVALID)?;
        let words = match words.next() {
            Some(word) if word.raw != "in" => return Err(INVALID),
            keyword => keyword.map(|_| words.collect()),
        };
        Ok(Form::For { name, words, body: self.loop_body(keywords)? })
    }

    fn loop_body(&mut self, keywords: &mut Keywords) -> Result<Script<'a>, Refusal> {
        self.skip_blanks()?;
        self.eat(";");
        self.skip_lines()?;
        if self.next_token() != "do" {
            return Err(INVALID);
        }
        self.keyword(keywords)?;
        self.block(keywords)
    }

    fn case(&mut self, keywords: &mut Keywords) -> Result<Form<'a>, Refusal> {
        self.skip_blanks()?;
        let (mut words, mut arms) = (vec![self.word()?], Vec::new());
        self.skip_lines()?;
        if self.word()?.raw != "in" {
            return Err(INVALID);
        }
        while self.skip_lines().map(|()| self.next_token() != "esac")? {
            if self.peek() == Some(b'(') {
                self.keyword(keywords)?;
            }
            words.extend(self.words()?);
            while self.eat("|") {
                words.extend(self.words()?);
            }
            if self.keyword(keywords)? != ")" {
                return Err(AMBIGUOUS);
            }
            arms.push(self.list()?);
            _ = self.eat(";;&") || self.eat(";;") || self.eat(";&");
        }
        self.keyword(keywords)?;
        Ok(Form::Case { words, arms })
    }

    fn test(&mut self, keywords: &mut Keywords) -> Result<Form<'a>, Refusal> {
        self.require_bash()?;
        let mut words = Vec::new();
        loop {
            self.take_while(|byte| matches!(byte, b' ' | b'\t'));
            match self.peek() {
                // In a regular expression, `#` starts no comment.
                None | Some(b'#' | b';' | b'\n') => return Err(AMBIGUOUS),
                _ if self.next_token() == "]]" => break,
                _ if self.eat("\\\n ") => {}
                _ if self.at_word() => {
                    words.push(Some(self.word()?).filter(|word| !word.raw.is_empty()).ok_or(AMBIGUOUS)?)
                }
                _ => self.at += 1,
            }
        }
        self.keyword(keywords)?;
        Ok(Form::Test(words))
    }

    fn named_function(&mut self) -> Result<Form<'a>, Refusal> {
        self.require_bash()?;
        self.eat("function");
        self.skip_blanks()?;
        let name = self.word()?;
        self.skip_blanks()?;
        self.function(&name)
    }

    /// Reads what follows a function's name.
    pub(super) fn function(&mut self, name: &Word<'a>) -> Result<Form<'a>, Refusal> {
        if !name.pieces.is_empty() || (self.eat("(") && !self.skip_blanks().map(|()| self.eat(")"))?) {
            return Err(INVALID);
        }
        self.skip_lines()?;
        let body = self.nested(Self::command)?;
        if matches!(body.form, Form::Simple { .. }) {
            return Err(INVALID);
        }
        Ok(Form::Function { name: name.raw, body: Box::new(body) })
    }
}
